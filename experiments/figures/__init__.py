"""The figures, which are drawn from stored rows alone.

Each command's file has `draw(results)`, which gives its figures by name, and `panels_of(results)`,
which gives the panels that `plot_panel` can draw on a user's own axes.
"""
