"""The bundled world model: layers cut from a picture at its own size, which a small network lights and moves."""
