"""The molecules of ogbg-molpcba. They are prepared as flat tables of atoms, bonds and labels."""
