"""The folders of SUN RGB-D's prepared layouts."""

from dw2d3d.data.io.files import Layout

LAYOUT = Layout("""sunrgbd_trainval/              as datasets/prepare_sunrgbd.py writes it
  {train,val}_data_idx.txt     frame numbers, one to a line
  label/000001.txt             the v2 labels; label_v1/ has the v1 labels
  depth/000001.mat             for 3D detectors
  image/000001.jpg             for those that read the camera, and for 2D detectors
  calib/000001.txt             for 3D detectors, if there are images
or VoteNet's layout, which has no images:
sunrgbd_pc_bbox_votes_50k_{v1,v2}_{train,val}/
  000001_pc.npz
  000001_bbox.npy""")
