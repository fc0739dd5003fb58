"""The mathematics, on arrays and tensors only: no anndata, scanpy, pandas or matplotlib."""
