"""The operators. The registry imports every module in this package's subfolders."""
