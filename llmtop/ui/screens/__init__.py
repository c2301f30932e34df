"""The dashboard and the pages, each a Textual screen."""
