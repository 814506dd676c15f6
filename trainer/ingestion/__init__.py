"""Read order exports and product catalogues.

`orders.reader.read_events` reads an order export in four stages:

1. Detect the dialect (`formats`): compression, file type, encoding, delimiter and header row.
2. Read the table (`formats`): a `SourceTable`, which has a sample of the first rows and an iterator over all rows.
3. Infer the schema (`schema`): an immutable `ColumnMapping` from roles (item, session, user, time, ...) to columns.
4. Clean (`orders`): drop the rows that are not product events, and group the rest into sentences.

`parsing` holds what the stages share: the table type, and the parsers of column names, numbers and dates.
`catalogue` reads product exports with the same formats and parsers.
"""
