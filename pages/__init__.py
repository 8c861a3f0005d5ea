"""The app's pages, one script each. What they share is in `pages.common`."""
