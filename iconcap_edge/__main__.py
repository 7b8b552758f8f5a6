from iconcap_edge.cli import main

main()
