"""The core: samples × explainers × metrics, on a model and tensors. It knows no suite, folder or store."""
