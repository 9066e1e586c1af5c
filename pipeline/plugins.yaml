# Written by the stage `code_digests`. Commit it, and do not edit it.
watched_plugins: []
