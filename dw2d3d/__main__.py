from dw2d3d.cli import main

if __name__ == "__main__":
    main()
