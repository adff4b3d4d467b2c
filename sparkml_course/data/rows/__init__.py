"""The `Rows` interface, through which a learner reaches its rows wherever they are."""
