"""Classification and regression by the k nearest neighbours."""
