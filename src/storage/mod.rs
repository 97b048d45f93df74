//! The engine. It knows no CQL text and no sockets.
