"""Outside calls that survive a crash: a row records the intent, and a worker acts on it outside any transaction."""
