"""This package defines what all learners and fitted states share. It never imports Spark."""
