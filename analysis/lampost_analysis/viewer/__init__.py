"""The page of `lampost view`: Bokeh draws the same pictures as `lampost plot` does."""
