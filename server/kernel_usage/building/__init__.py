"""The one engine that turns sides into runs, with checkouts, revisions and edits."""
