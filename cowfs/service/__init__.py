"""What the commands do to a store, the same whether or not it is mounted."""
