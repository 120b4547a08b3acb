"""Makes a model take a camera's bytes.

image      which input is the image, and how it holds its pixels
front      the operators from the camera's frame to that input
folding    normalization that goes into an integer model's first layer
verifying  the same steps in NumPy
"""
