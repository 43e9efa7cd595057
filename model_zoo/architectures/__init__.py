"""The networks that `arch:` can name: ours, timm's, torchvision's, Hugging Face's and the user's own."""
