"""Charts of a model's answers. A chart is computed once, as data, and whoever shows it only draws."""
