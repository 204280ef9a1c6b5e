yard: planyard up
