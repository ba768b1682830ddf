"""Speed and memory beside two peers."""
