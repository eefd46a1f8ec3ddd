"""ImageNet, and ImageNet-v2 as its test split. Preparing joins the image files into packs."""
