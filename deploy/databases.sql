-- One database for each service. The image itself creates "orderbox", which holds users and sessions.
CREATE DATABASE orders;
CREATE DATABASE payments;
CREATE DATABASE inventory;
CREATE DATABASE shipping;
CREATE DATABASE notifications;
