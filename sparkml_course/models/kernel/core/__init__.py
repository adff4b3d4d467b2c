"""A kernel machine is a linear model on a row's kernel values against some landmark rows."""
