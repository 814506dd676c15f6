"""Read-only views for the console and the API: product lookup, visibility, rule previews and version comparison."""
