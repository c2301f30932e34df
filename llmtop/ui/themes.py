"""The themes on offer. The command line lists them without loading Textual."""

THEMES = ("llmtop", "llmtop-light", "nord", "gruvbox", "catppuccin-mocha", "solarized-light")
