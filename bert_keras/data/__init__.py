"""The files that users have, as examples."""
