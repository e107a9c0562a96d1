"""Running graphs: plans, the dispatch cache, linking, the executor and the eager interpreter."""
