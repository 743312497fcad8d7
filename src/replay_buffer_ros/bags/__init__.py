"""Read, import and survey bags, and draft a config from them."""
