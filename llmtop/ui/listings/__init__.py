"""The pages that are long lists. Each is a plain function that returns a `Listing`."""
