"""The only place that moves data on Spark. Everything here also runs under Spark Connect."""
