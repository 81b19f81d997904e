"""One typed function for each tool. `catalog` lists them; both faces are made from it."""
