"""What older opsets meant, one module for each family of operators."""
