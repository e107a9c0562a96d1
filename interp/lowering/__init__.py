"""What backends share on the way from a graph to steps: views, fusion groups, rule tables."""
