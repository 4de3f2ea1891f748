"""The methods that come from DJL, MXNet and ND4J."""
