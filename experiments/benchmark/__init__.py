"""Times each part of the product, beside a peer or a floor."""
