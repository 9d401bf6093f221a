"""From an optimised program to steps, their memory, and the one call that runs them.

Each of these settles more than the one that holds it:

    Template               a program, for all sizes
    └ Schedule             its Steps: kernels, and the Locations of their tensors
      ├ Scheduler          what adds to it; the disk cache keeps all but this and the planners
      ├ Places             the offsets of those, as functions of the sizes
      ├ Planner            for equal steps, a SizeClass wherever sizes need another plan
      └ Lineup             one class for each step, which is then Packed with its weights
    Instance               a template at one set of sizes, which a Network runs
    └ Timetable            a lineup, with the numbers that were still open in it
"""
