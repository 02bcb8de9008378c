from labvigil.cli import main

main()
