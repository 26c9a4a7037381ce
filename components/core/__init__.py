"""What codecs and upsamplers share: panels, pilot grids, transforms, the layer contract and checkpoints."""
