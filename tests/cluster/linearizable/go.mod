module lastn/linearizable

go 1.19

require github.com/anishathalye/porcupine v1.0.2
