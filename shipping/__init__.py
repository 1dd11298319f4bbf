"""Books each paid order's parcel with the carrier."""
