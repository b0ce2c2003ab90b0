"""From recipes to a pack: the catalogue, lowering, linking and the manifest."""
