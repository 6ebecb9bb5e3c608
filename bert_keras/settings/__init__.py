"""The options that users pass, and how they are checked."""
