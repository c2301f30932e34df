"""The screen: snapshots in, frames out."""
