from compsuite.cli import main

main()
