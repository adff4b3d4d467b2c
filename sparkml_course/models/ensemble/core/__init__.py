"""Models made of other models, whatever those are."""
