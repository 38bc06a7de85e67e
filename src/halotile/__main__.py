from halotile.cli import main

main()
