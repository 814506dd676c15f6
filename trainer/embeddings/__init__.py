"""The word2vec family. A model maps a context window to hidden vectors; a loss trains them to predict the target."""
