# Label ranking on the 21 KEBI sets, ten folds each
format: 1
task: label-ranking
note: Every file's integers are read as ranks, as in the published figures.
datasets: [authorship, bodyfat, calhousing, cold, cpu, diau, dtt, elevators, fried, glass, heat, housing, iris,
  pendigits, segment, spo, stock, vehicle, vowel, wine, wisconsin]
folds: 10
methods:
  fenchel-young: {method: fenchel-young}
  no-solver: {method: no-solver}
