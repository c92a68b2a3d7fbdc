"""Part-A2: SECOND, a part prediction for each voxel, and a second stage that pools them."""
