"""What every learner and every fitted state has in common. Nothing here imports Spark."""
